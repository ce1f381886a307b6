import com.pixelmed.dicom.AttributeList;
import com.pixelmed.validate.DicomSRValidator;

/** PixelMed's SR validator on many files, since it takes seconds to start. A form feed ends each verdict. */
public class ValidateReports {
    public static void main(String[] paths) throws Exception {
        DicomSRValidator validator = new DicomSRValidator();
        for (String path : paths) {
            AttributeList attributes = new AttributeList();
            attributes.read(path);
            System.out.print(validator.validate(attributes) + "\f");
        }
    }
}
