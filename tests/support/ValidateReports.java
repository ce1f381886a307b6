import com.pixelmed.dicom.AttributeList;
import com.pixelmed.validate.DicomSRValidator;
import java.lang.reflect.Field;
import javax.xml.transform.Source;
import javax.xml.transform.Transformer;
import javax.xml.transform.URIResolver;

/** PixelMed's SR validator on many files, since it takes seconds to start. A form feed ends each verdict. */
public class ValidateReports {
    public static void main(String[] paths) throws Exception {
        DicomSRValidator validator = new DicomSRValidator();
        for (Field field : DicomSRValidator.class.getDeclaredFields()) {
            field.setAccessible(true);
            if (field.get(validator) instanceof Transformer) {
                nameDocuments((Transformer) field.get(validator));
            }
        }
        for (String path : paths) {
            AttributeList attributes = new AttributeList();
            attributes.read(path);
            System.out.print(validator.validate(attributes) + "\f");
        }
    }

    /** PixelMed leaves its table of codes unnamed, so Java would parse it anew for each code that it checks. */
    static void nameDocuments(Transformer transformer) {
        URIResolver resolver = transformer.getURIResolver();
        transformer.setURIResolver((href, base) -> {
            Source source = resolver.resolve(href, base);
            source.setSystemId(href);
            return source;
        });
    }
}
